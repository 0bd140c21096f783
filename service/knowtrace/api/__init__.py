"""The HTTP interface. Handlers parse, call a use case and reply."""
