# One worker inside the client's own process: for debuggers, profilers and very small jobs.
kind: threads
