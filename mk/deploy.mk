# The compose files and the Kubernetes manifests under config/.

.PHONY: test-deploy

build/deploy/.installed: tests/deploy/conda.txt
	@scripts/install-conda $< $(abspath $(@D)) && touch $@

test-deploy: ## test config/ with docker-compose and a Kubernetes API server (installs them)
	@scripts/install-packages build test
	@$(MAKE) all engines
	@$(MAKE) build/deploy/.installed
	QUANTD=$(BUILD)/quantd PATH=$(abspath build/deploy/bin):$(abspath $(ENGINES)/bin):$$PATH \
	  $(VENV)/bin/pytest tests/deploy $(PYTEST)
