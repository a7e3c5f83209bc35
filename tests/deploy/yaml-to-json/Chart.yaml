apiVersion: v2
name: yaml-to-json
description: Reads YAML documents for the tests, since Python's standard library cannot
version: 1.0.0
