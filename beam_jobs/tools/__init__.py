"""What `init`, `plan` and `report` work out. They write no dataset."""
