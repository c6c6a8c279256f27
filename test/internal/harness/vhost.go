package harness

// LoginVhost attaches a LUN as a vhost-user-scsi socket.
func (r *Rig) LoginVhost(url string, args ...string) *Attachment {
	r.t.Helper()
	return r.login(url, append(args, "--vhost-scsi", r.Path("vhost.sock")))
}
