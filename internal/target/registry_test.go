package target

import (
	"testing"
	"testing/synctest"
)

func TestLoginThatGivesUpLeavesItsWaitToTheNext(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var r registry
		login := func() (result chan *portClaim, hangUp func(error)) {
			result, closed := make(chan *portClaim, 1), make(chan struct{}, 1)
			hangUp = func(error) {
				select {
				case closed <- struct{}{}:
				default:
				}
			}
			go func() { result <- r.claim("port", hangUp, closed) }()
			synctest.Wait()
			return result, hangUp
		}
		first, _ := login()
		stuck := <-first
		abandoned, hangUp := login()
		hangUp(nil)
		synctest.Wait()
		replaced, _ := login()
		last, _ := login()
		if <-abandoned != nil || <-replaced != nil || len(last) > 0 {
			t.Fatal("a login got past a session that is not done with the files")
		}
		r.release(stuck)
		if r.release(<-last); len(r.sessions) > 0 {
			t.Errorf("%v is left", r.sessions)
		}
	})
}
