"""What the JSON routes and the HTML routes share."""
