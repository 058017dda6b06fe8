"""What users write (config, jobs, references, names) as a typed, validated model."""
