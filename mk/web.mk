# The page at /.

.PHONY: test-browser

$(BUILD)/obj/server/http/routes/page.o: $(wildcard server/web/*) python/quantd/globs.json

$(VENV)/.browser: tests/browser/requirements.txt $(VENV)/.installed
	@$(VENV)/bin/pip install --quiet --requirement $< && touch $@

test-browser: ## test the page in Chromium (installs it)
	@scripts/install-packages build browser
	@$(MAKE) all $(VENV)/.browser
	QUANTD=$(BUILD)/quantd $(VENV)/bin/pytest tests/browser $(PYTEST)
