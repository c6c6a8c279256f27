// Package fio reads the reports of fio, for the tests and the benchmark.
package fio

import (
	"bytes"
	"encoding/json"
	"fmt"
	"os"
)

// A Job is fio's account of one job.
type Job struct {
	Name        string `json:"jobname"`
	Read, Write Side
	Depths      map[string]float64 `json:"iodepth_level"` // the percentage of requests at each depth
}

// A Side is the reads or the writes of a job.
type Side struct {
	Bytes   int64   `json:"io_bytes"`
	IOs     int64   `json:"total_ios"`
	IOPS    float64 `json:"iops"`
	Latency struct {
		Percentile map[string]float64 // nanoseconds, under keys like "99.000000"
	} `json:"lat_ns"`
}

// ReadReport reads the output of --output-format=json, which must hold that many jobs.
func ReadReport(path string, jobs int) ([]Job, error) {
	text, err := os.ReadFile(path)
	if err != nil {
		return nil, err
	}
	var report struct{ Jobs []Job }
	// The nbd engine prints its greetings in front of the JSON.
	if err := json.Unmarshal(text[max(0, bytes.IndexByte(text, '{')):], &report); err != nil {
		return nil, fmt.Errorf("fio's report: %w\n%s", err, text)
	}
	if len(report.Jobs) != jobs {
		return nil, fmt.Errorf("fio reports %d jobs, want %d", len(report.Jobs), jobs)
	}
	return report.Jobs, nil
}
