"""A Telegram bot, through its webhook."""
