"""The `oli` command, one file per verb."""
