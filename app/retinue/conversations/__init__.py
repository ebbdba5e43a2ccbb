"""What a conversation is made of: messages, their authors and their content. `turns` has the runs that answer them."""
