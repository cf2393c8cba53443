"""One module per subcommand. Each defines `command`, and is imported only when it runs."""
