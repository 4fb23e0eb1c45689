# Replicas on PostgreSQL and S3. The tests start and stop both engines, on loopback.

.PHONY: engines

ENGINES = build/engines

$(ENGINES)/.installed: tests/cluster/conda.txt
	@scripts/install-conda $< $(abspath $(ENGINES)) && touch $@

engines: $(ENGINES)/.installed $(VENV)/.cluster

$(VENV)/.cluster: tests/cluster/requirements.txt $(VENV)/.installed
	@$(VENV)/bin/pip install --quiet --requirement $< && touch $@
