// Package counter describes an attachment's counters once, for the control socket,
// "iserctl stats" and the metrics.
package counter

import (
	"encoding/json"
	"fmt"
	"reflect"
	"slices"

	"github.com/iserctl/iserctl/iscsi/lun"
)

// Counter is a row of Table.
type Counter struct {
	// Field names a field of lun.Stats.
	Field string
	// Name is its JSON key and the stem of its metric. Scripts rely on both.
	Name string
	// Label is its line in "iserctl stats", which also shows the field that Bytes names.
	Label, Bytes string
	Help         string
	// Gauge says that it is a level, and does not count up.
	Gauge bool
	// Watched says that "stats --watch --json" gives its rise in each interval.
	Watched bool
}

// Table lists the counters in the order of their lines.
var Table = []Counter{
	{Field: "Reads", Name: "reads", Label: "reads", Bytes: "ReadBytes", Help: "Reads that succeeded."},
	{Field: "Writes", Name: "writes", Label: "writes", Bytes: "WriteBytes", Help: "Writes that succeeded."},
	{Field: "Flushes", Name: "flushes", Label: "flushes", Help: "Flushes that succeeded."},
	{Field: "ReadBytes", Name: "read_bytes", Help: "Bytes in reads that succeeded."},
	{Field: "WriteBytes", Name: "write_bytes", Help: "Bytes in writes that succeeded."},
	{Field: "InFlight", Name: "in_flight", Label: "in flight", Gauge: true, Help: "Requests that are pending now."},
	{Field: "Errors", Name: "errors", Label: "errors", Watched: true, Help: "Requests that failed."},
	{Field: "Retries", Name: "retries", Label: "retries", Watched: true, Help: "Commands that were sent again."},
	{Field: "Reconnects", Name: "reconnects", Label: "reconnects", Watched: true, Help: "Logins after the first."},
	{Field: "PIErrors", Name: "pi_errors", Label: "PI errors", Watched: true, Help: "Commands that failed a PI check at either end."},
	{
		Field: "PIBlocksVerified", Name: "pi_blocks_verified", Label: "PI blocks verified", Watched: true,
		Help: "Blocks that were read and passed their PI checks.",
	},
	{
		Field: "PIBlocksUnchecked", Name: "pi_blocks_unchecked", Label: "PI blocks unchecked", Watched: true,
		Help: "Blocks that were read with a tuple that turns the checks off.",
	},
	{
		Field: "PIBlocksFailed", Name: "pi_blocks_failed", Label: "PI blocks failed", Watched: true,
		Help: "Blocks that failed a PI check at either end.",
	},
	{
		Field: "PIErrorsOnArrival", Name: "pi_errors_on_arrival", Label: "PI errors on arrival",
		Help: "Writes that came from the application with a wrong tuple, and were not sent.",
	},
	{
		Field: "PIBlocksFromCaller", Name: "pi_blocks_from_application", Label: "PI tuples passed on",
		Help: "Blocks that were read or written with the application's own tuples.",
	},
	{Field: "Registrations", Name: "registrations", Label: "registrations", Help: "RDMA keys that were made for one command."},
	{Field: "RemoteInvalidations", Name: "remote_invalidations", Label: "remote invalidations", Help: "Keys that the target invalidated with its response."},
	{Field: "LocalInvalidations", Name: "local_invalidations", Label: "local invalidations", Help: "Keys that the initiator invalidated after the response."},
	{Field: "CopiedBytes", Name: "copied_bytes", Label: "bytes copied", Help: "Data bytes that were copied through a buffer of the transport."},
	{Field: "DirectBytes", Name: "direct_bytes", Label: "bytes direct", Help: "Data bytes that the adapter or the socket moved without such a copy."},
	{Field: "DroppedEvents", Name: "dropped_events", Label: "events not logged", Help: "Errors that came faster than the log could take them."},
}

// Stats holds an attachment's counters since its login. Its JSON form has the names of Table.
type Stats lun.Stats

// Get returns the field with that name.
func (s Stats) Get(field string) uint64 { return s.field(field).Uint() }

func (s *Stats) field(name string) reflect.Value { return reflect.ValueOf(s).Elem().FieldByName(name) }

// Since returns how far each counter has risen from earlier. Gauges keep their level.
func (s Stats) Since(earlier Stats) Stats {
	for _, c := range Table {
		if !c.Gauge {
			s.field(c.Field).SetUint(s.Get(c.Field) - earlier.Get(c.Field))
		}
	}
	return s
}

// AddTo returns a JSON object with the counters for which keep is true at its end.
func (s Stats) AddTo(object []byte, keep func(Counter) bool) []byte {
	object = object[:len(object)-1]
	for f := range reflect.TypeFor[Stats]().Fields() {
		if i := slices.IndexFunc(Table, func(c Counter) bool { return c.Field == f.Name && keep(c) }); i >= 0 {
			if len(object) > 1 {
				object = append(object, ',')
			}
			object = fmt.Appendf(object, "%q:%d", Table[i].Name, s.Get(f.Name))
		}
	}
	return append(object, '}')
}

// MarshalJSON implements json.Marshaler.
func (s Stats) MarshalJSON() ([]byte, error) {
	return s.AddTo([]byte("{}"), func(Counter) bool { return true }), nil
}

// UnmarshalJSON passes over the counters of a newer version, and leaves those that an older one lacks at zero.
func (s *Stats) UnmarshalJSON(text []byte) error {
	var values map[string]uint64
	err := json.Unmarshal(text, &values)
	for _, c := range Table {
		s.field(c.Field).SetUint(values[c.Name])
	}
	return err
}
