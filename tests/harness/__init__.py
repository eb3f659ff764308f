"""What the tests and benchmarks share: credentials, servers, raw peers and sample files."""
