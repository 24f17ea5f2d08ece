"""`labyard-server doctor`: takes the steps of a sign-in one by one, and changes nothing."""
