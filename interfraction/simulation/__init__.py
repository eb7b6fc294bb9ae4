"""Patients, their days of treatment and their CBCTs are simulated here."""
