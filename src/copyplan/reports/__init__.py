"""What users read: findings in each format, plans, rule pages and drawings."""
