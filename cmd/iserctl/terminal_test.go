package main

import "testing"

func TestTableGivesWayOnlyAsFarAsItMust(t *testing.T) {
	rows := [][]any{
		{"DEVICE", "STATE", "URL"},
		{"/dev/nbd0", "running", "iser://a/t/0"},
		{"  path", "down", "b no route"},
		{"/srv/two  spaces.sock", "dead", "-"},
	}
	for width, want := range map[int]string{
		44: `DEVICE                 STATE    URL
/dev/nbd0              running  iser://a/t/0
  path                 down     b no route
/srv/two  spaces.sock  dead     -
`,
		43: `DEVICE                 STATE
/dev/nbd0              running
  iser://a/t/0
  path down b no route
/srv/two  spaces.sock  dead
`,
		21: `DEVICE     STATE
/dev/nbd0  running
  iser://a/t/0
  path down b no
    route
/srv/two  spaces.sock
           dead
`,
	} {
		if got := fitTable(rows, 1, width); got != want {
			t.Errorf("in %d columns: got\n%s\nwant\n%s", width, got, want)
		}
	}
}
