package openiscsi

import (
	"slices"
	"strings"
)

// The keys that carry over.
const (
	keyName        = "node.name"
	keyAddress     = "node.conn[0].address"
	keyPort        = "node.conn[0].port"
	keyStartup     = "node.startup"
	keyConnStartup = "node.conn[0].startup"

	keyTransport    = "iface.transport_name"
	keyOldTransport = "node.transport_name"
	keyInitiator    = "iface.initiatorname"
	keyInterface    = "iface.net_ifacename"
	keyHardware     = "iface.hwaddress"
	keyLocalIP      = "iface.ipaddress"

	keyUser         = "node.session.auth.username"
	keySecret       = "node.session.auth.password"
	keyTargetUser   = "node.session.auth.username_in"
	keyTargetSecret = "node.session.auth.password_in"
	keyAlgorithms   = "node.session.auth.chap_algs"

	keyHeaderDigest = "node.conn[0].iscsi.HeaderDigest"
	keyDataDigest   = "node.conn[0].iscsi.DataDigest"

	keySessions     = "node.session.nr_sessions"
	keyDepth        = "node.session.queue_depth"
	keyRecovery     = "node.session.timeo.replacement_timeout"
	keyLoginTimeout = "node.conn[0].timeo.login_timeout"
	keyPingInterval = "node.conn[0].timeo.noop_out_interval"
	keyPingTimeout  = "node.conn[0].timeo.noop_out_timeout"
)

var credentialKeys = []string{keyUser, keySecret, keyTargetUser, keyTargetSecret}

// quietKeys lose nothing: they carry over, or are open-iscsi's own bookkeeping.
var quietKeys = slices.Concat(credentialKeys, []string{
	keyName, keyAddress, keyPort, keyStartup, keyConnStartup, keyTransport, keyOldTransport, keyInitiator, keyAlgorithms,
	keyHeaderDigest, keyDataDigest, keySessions, keyDepth, keyRecovery, keyLoginTimeout, keyPingInterval, keyPingTimeout,
	keyInterface, keyHardware, keyLocalIP,
}, strings.Fields(`
	node.tpgt node.discovery_address node.discovery_port node.discovery_type node.boot_lun iface.iscsi_ifacename
	node.session.auth.authmethod node.session.auth.password_length node.session.auth.password_in_length
	node.session.reopen_log_freq node.session.conn_reopen_log_freq node.session.sess_reopen_log_freq`))

// A loss is a set of keys that do not carry over, for one reason.
type loss struct {
	reason, prefix string
	// keys has key=value for each value that open-iscsi writes unasked, and so is
	// nobody's wish. A key by itself is unset or 0 then.
	keys string
}

var losses = []loss{
	{"iserctl makes its own ISIDs", "iface.", "isid"},
	{"it configures an offload card", "iface.", `
		bootproto prefix_len subnet_mask gateway primary_dns secondary_dns vlan vlan_id vlan_priority vlan_state state iface_num mtu port
		ipv6_linklocal ipv6_router ipv6_autocfg linklocal_autocfg router_autocfg gratuitous_neighbor_adv mld flow_label traffic_class
		hop_limit nd_reachable_tmo nd_rexmit_time nd_stale_tmo dup_addr_detect_cnt router_adv_link_mtu
		delayed_ack tcp_nagle tcp_wsf_state tcp_wsf tcp_timer_scale tcp_timestamp tos_state tos ttl
		dhcp_dns dhcp_slp_da dhcp_alt_client_id_state dhcp_alt_client_id dhcp_req_vendor_id_state dhcp_vendor_id_state dhcp_vendor_id
		dhcp_learn_iqn gratuitous_arp fragmentation incoming_forwarding redirect ignore_icmp_echo_request
		def_task_mgmt_timeout header_digest data_digest immediate_data initial_r2t data_seq_inorder data_pdu_inorder erl
		max_receive_data_len first_burst_len max_outstanding_r2t max_burst_len
		chap_auth bidi_chap strict_login_compliance discovery_auth discovery_logout`},
	{"one portal carries the I/O, and the others stand by", "node.", "leading_login=No"},
	{"each LUN that the target has now gets a record; remove those that this host should not attach", "node.session.", "scan=auto"},
	{"each LUN has its own sessions, and --depth limits them", "node.session.", "cmds_max=128"},
	{"a saved attachment tries to log in until it succeeds", "node.session.", "initial_login_retry_max=4 initial_login_retry_max=8 reopen_max=0 reopen_max=32"},
	{"the kernel does not send the commands", "node.session.", "xmit_thread_priority=-20 xmit_thread_priority=0"},
	{"this timer is fixed", "node.", `
		session.err_timeo.abort_timeout=15 session.err_timeo.lu_reset_timeout=30 session.err_timeo.tgt_reset_timeout=30
		session.err_timeo.host_reset_timeout=60 conn[0].timeo.logout_timeout=15 conn[0].timeo.auth_timeout=45`},
	{"iserctl makes its own offers at login", "node.session.", `
		initial_cmdsn iscsi.FastAbort=Yes iscsi.InitialR2T=No iscsi.ImmediateData=Yes iscsi.FirstBurstLength=262144
		iscsi.MaxBurstLength=16776192 iscsi.DefaultTime2Retain iscsi.DefaultTime2Wait=2 iscsi.MaxConnections=1
		iscsi.MaxOutstandingR2T=1 iscsi.ERL`},
	{"iserctl makes its own offers at login", "node.conn[0].iscsi.", "MaxXmitDataSegmentLength MaxRecvDataSegmentLength=262144 IFMarker=No OFMarker=No"},
	{"the host's TCP settings apply", "node.conn[0].tcp.", "window_size=524288 type_of_service congestion_control congestion_control=default"},
}

// lossOf says why a setting does not carry over. That is empty if nothing is lost.
func lossOf(key, value string) (reason string, known bool) {
	if slices.Contains(quietKeys, key) {
		return "", true
	}
	for _, l := range losses {
		for entry := range strings.FieldsSeq(l.keys) {
			name, usual, _ := strings.Cut(entry, "=")
			if rest, ok := strings.CutPrefix(key, l.prefix); !ok || rest != name {
				continue
			}
			if value == "" || strings.EqualFold(value, usual) || usual == "" && value == "0" {
				return "", true
			}
			reason = l.reason
		}
	}
	return reason, reason != ""
}
