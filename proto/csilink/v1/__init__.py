"""The gRPC protocol: its .proto files and the stubs that `make proto` generates from them."""
