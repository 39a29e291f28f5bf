"""Programs of pure ops, and all that needs only those: passes, the verifier and listings."""
