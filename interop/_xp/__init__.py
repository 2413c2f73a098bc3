"""What the Array API namespaces of the engines share."""
