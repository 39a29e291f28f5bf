"""What users add: derivative rules, opaque ops, and interpreters of their own."""
