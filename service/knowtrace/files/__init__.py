"""Users' files: reading any table that they hold, and writing one. Nothing here touches the database."""
