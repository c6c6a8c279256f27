package harness

// LoginVhostBlk attaches a LUN as a vhost-user-blk socket.
func (r *Rig) LoginVhostBlk(url string, args ...string) *Attachment {
	r.t.Helper()
	return r.login(url, append(args, "--vhost-blk", r.Path("vhost-blk.sock")))
}

// LoginVhost attaches a LUN as a vhost-user-scsi socket.
func (r *Rig) LoginVhost(url string, args ...string) *Attachment {
	r.t.Helper()
	return r.login(url, append(args, "--vhost-scsi", r.Path("vhost.sock")))
}
