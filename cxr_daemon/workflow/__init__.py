"""The transactions that change what is true of an order, and queue the messages that follow from it."""
