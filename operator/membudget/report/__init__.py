"""Tables, terminal plots and the HTML page."""
