"""The `.ipux` file format, and the contract between generated code and the runtime."""
