"""Models of other frameworks become IR in memory. Each importer is a table of calls into `tensors/`."""
