package rundir

import (
	"fmt"
	"os"
)

// StateDir returns the current user's folder for files that outlive a reboot. It need not exist.
func StateDir() (string, error) {
	if dir := stateDir(os.Getenv, os.Geteuid()); dir != "" {
		return dir, nil
	}
	return "", fmt.Errorf("there is no home folder; set %s to a folder of your own that outlives a reboot", StateDirEnv)
}
