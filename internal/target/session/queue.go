package session

// queue holds tasks in arrival order. A Task is in at most one.
type queue struct{ head, tail *Task }

func (q *queue) push(t *Task) {
	if t.next = nil; q.head == nil {
		q.head = t
	} else {
		q.tail.next = t
	}
	q.tail = t
}

// pop removes the first task, which must exist.
func (q *queue) pop() *Task {
	t := q.head
	q.head = t.next
	return t
}

// sweep removes the aborted tasks, and calls end for each.
func (q *queue) sweep(end func(*Task)) {
	old := *q
	*q = queue{}
	for old.head != nil {
		if t := old.pop(); t.aborted {
			end(t)
		} else {
			q.push(t)
		}
	}
}
