"""Programs of pure ops: how they are captured, checked, improved, printed and called."""
