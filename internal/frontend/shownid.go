package frontend

// ShownID returns the ID of the Place under which a kernel device was made, or "" if sysfs does not show it.
func ShownID(device string) string {
	id, _ := deviceFile(device, "backend")
	return id
}
