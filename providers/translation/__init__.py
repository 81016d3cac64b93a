"""What the translators share."""
