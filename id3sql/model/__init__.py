"""Fitted trees and forests, which know no engine."""
