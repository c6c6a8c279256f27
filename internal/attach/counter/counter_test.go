package counter

import (
	"encoding/json"
	"reflect"
	"testing"
)

func TestEveryCounterOfALUNCrossesTheControlSocket(t *testing.T) {
	var sent, got Stats
	for i := range reflect.TypeFor[Stats]().NumField() {
		reflect.ValueOf(&sent).Elem().Field(i).SetUint(1<<63 + uint64(i))
	}
	text, _ := json.Marshal(sent)
	if err := json.Unmarshal(text, &got); err != nil || got != sent {
		t.Errorf("%s came back as %+v, %v; each field needs a row in Table", text, got, err)
	}
}

func TestOtherVersionsCountersAreRead(t *testing.T) {
	var got Stats
	if err := json.Unmarshal([]byte(`{"reads": 3, "pi_errors": 1, "future": 7}`), &got); err != nil || got != (Stats{Reads: 3, PIErrors: 1}) {
		t.Errorf("got %+v, %v", got, err)
	}
}

func TestGaugeKeepsItsLevel(t *testing.T) {
	if got := (Stats{Reads: 5, InFlight: 2}).Since(Stats{Reads: 3, InFlight: 9}); got != (Stats{Reads: 2, InFlight: 2}) {
		t.Errorf("got %+v", got)
	}
}

func FuzzStats(f *testing.F) {
	f.Add([]byte(`{"reads": 3, "in_flight": 1}`))
	f.Fuzz(func(t *testing.T, text []byte) {
		var first, second Stats
		if json.Unmarshal(text, &first) != nil {
			return
		}
		if again, _ := json.Marshal(first); json.Unmarshal(again, &second) != nil || first != second {
			t.Errorf("%+v came back as %+v", first, second)
		}
	})
}
