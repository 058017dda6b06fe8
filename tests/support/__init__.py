"""Real servers, pipelines and events, shared by the tests, the demo and the benchmark."""
