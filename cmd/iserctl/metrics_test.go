package main

import (
	"io"
	"net/http"

	"github.com/rogpeppe/go-internal/testscript"
)

// scrape URL prints what a web server has there.
func scrape(ts *testscript.TestScript, args []string) {
	client := http.Client{Transport: new(http.Transport), Timeout: patience}
	response, err := client.Get(args[0])
	ts.Check(err)
	defer response.Body.Close()
	_, err = io.Copy(ts.Stdout(), response.Body)
	if ts.Check(err); response.StatusCode != http.StatusOK {
		ts.Fatalf("the server answered %s", response.Status)
	}
}
