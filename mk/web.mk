# The page at /.

.PHONY: test-browser screenshot

$(BUILD)/obj/server/http/routes/page.o: $(wildcard server/web/*) python/quantd/globs.json

$(VENV)/.browser: tests/browser/requirements.txt $(VENV)/.installed
	@$(VENV)/bin/pip install --quiet --requirement $< && touch $@

test-browser: ## test the page in Chromium (installs it)
	@scripts/install-packages build browser
	@$(MAKE) all $(VENV)/.browser
	QUANTD=$(BUILD)/quantd $(VENV)/bin/pytest tests/browser $(PYTEST)

screenshot: ## make docs/page.png, from a family of SmolLM2-135M (downloads it)
	@scripts/install-packages build browser samples
	@$(MAKE) all $(VENV)/.browser
	QUANTD=$(BUILD)/quantd PYTHONPATH=tests $(VENV)/bin/python -m scripts.screenshot docs/page.png
