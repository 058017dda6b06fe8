"""The commands, a module for each subject. They import what is slow to load only when they run."""
