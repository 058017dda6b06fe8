"""RDI's API v2, with the login and the job dry run of v1."""
