"""This package reads and writes UMB 1, the tar of JSON and arrays that Storm and PRISM use."""
