# One worker inside the client's own process: for debuggers and profilers.
kind: threads
