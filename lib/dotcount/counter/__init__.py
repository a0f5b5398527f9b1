"""The tool: fitting a counter, counting images and folders, and scoring the result."""
