//go:build cgo

#include <errno.h>
#include <pthread.h>
#include <signal.h>
#include <sys/eventfd.h>
#include <unistd.h>

#include "shim.h"

// STACK_LEN is small because an attachment may lock all of its memory.
enum { STACK_LEN = 256 << 10 };

struct crew {
	pthread_mutex_t mutex;
	pthread_cond_t wanted;
	struct job *waiting, **end, *done;
	int open; // jobs that wait or run
	int fd, size, most;
	bool stopping;
	pthread_t threads[];
};

void shim_do_job(struct job *job)
{
	errno = 0;
	if (job->mr) {
		int result = call_ibv_dereg_mr(job->mr);
		job->error = result < 0 ? (errno ? errno : EIO) : result;
		job->mr = NULL;
	} else {
		job->mr = shim_reg_mr(job->pd, job->addr, job->length, job->base, job->access);
		job->error = job->mr ? 0 : errno ? errno : EIO;
	}
}

static void *work(void *argument)
{
	struct crew *c = argument;

	pthread_mutex_lock(&c->mutex);
	while (!c->stopping) {
		struct job *job = c->waiting;
		if (!job) {
			pthread_cond_wait(&c->wanted, &c->mutex);
			continue;
		}
		if (!(c->waiting = job->next))
			c->end = &c->waiting;
		pthread_mutex_unlock(&c->mutex);
		shim_do_job(job);
		pthread_mutex_lock(&c->mutex);
		job->next = c->done, c->done = job, c->open--;
		if (!job->next) {
			pthread_mutex_unlock(&c->mutex);
			eventfd_write(c->fd, 1);
			pthread_mutex_lock(&c->mutex);
		}
	}
	pthread_mutex_unlock(&c->mutex);
	return NULL;
}

// hire starts a thread that takes no signals. It returns 0 or an errno.
static int hire(struct crew *c)
{
	pthread_attr_t attr;
	sigset_t all, before;

	pthread_attr_init(&attr);
	pthread_attr_setstacksize(&attr, STACK_LEN);
	sigfillset(&all);
	pthread_sigmask(SIG_BLOCK, &all, &before);
	int error = pthread_create(&c->threads[c->size], &attr, work, c);
	pthread_sigmask(SIG_SETMASK, &before, NULL);
	pthread_attr_destroy(&attr);
	c->size += !error;
	return error;
}

struct crew *shim_new_crew(int most, int fd)
{
	struct crew *c = calloc(1, sizeof *c + most * sizeof *c->threads);
	if (!c)
		return NULL;
	pthread_mutex_init(&c->mutex, NULL);
	pthread_cond_init(&c->wanted, NULL);
	c->end = &c->waiting, c->fd = fd, c->most = most;
	int error = hire(c);
	if (!error)
		return c;
	shim_free_crew(c);
	errno = error;
	return NULL;
}

void shim_assign(struct crew *c, struct job *job, int share)
{
	pthread_mutex_lock(&c->mutex);
	job->next = NULL, *c->end = job, c->end = &job->next;
	int open = ++c->open;
	pthread_mutex_unlock(&c->mutex);
	if (open > c->size && c->size < share && c->size < c->most && hire(c))
		c->most = c->size; // those that it has will do
	pthread_cond_signal(&c->wanted);
}

struct job *shim_collect(struct crew *c)
{
	eventfd_t unused;

	eventfd_read(c->fd, &unused);
	pthread_mutex_lock(&c->mutex);
	struct job *done = c->done;
	c->done = NULL;
	pthread_mutex_unlock(&c->mutex);
	return done;
}

void shim_free_crew(struct crew *c)
{
	pthread_mutex_lock(&c->mutex);
	c->stopping = true;
	pthread_mutex_unlock(&c->mutex);
	pthread_cond_broadcast(&c->wanted);
	for (int i = 0; i < c->size; i++)
		pthread_join(c->threads[i], NULL);
	pthread_cond_destroy(&c->wanted);
	pthread_mutex_destroy(&c->mutex);
	free(c);
}
