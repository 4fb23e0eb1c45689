"""What both the tests and the benchmarks stand on: real servers and stores, and their inputs."""
