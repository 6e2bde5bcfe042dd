"""Readers and writers of users' files. A reader returns the right values or raises InputError."""
