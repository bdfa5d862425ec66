"""Choosing and following policies: what tables, trees and diagrams share."""
