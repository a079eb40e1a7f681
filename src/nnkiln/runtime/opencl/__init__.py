"""Programs on OpenCL devices. Only a model or an engine that asks for one imports this."""
