//go:build cgo

#include <pthread.h>
#include <semaphore.h>
#include <signal.h>

#include "shim.h"

static pthread_mutex_t turn = PTHREAD_MUTEX_INITIALIZER;
static bool running;
static sem_t asked, listed;

static void await(sem_t *s)
{
	while (sem_wait(s)) // a signal
		;
}

static void *list_when_asked(void *unused)
{
	for (;;) {
		await(&asked);
		struct ibv_device **list = call_ibv_get_device_list(NULL);
		if (list)
			call_ibv_free_device_list(list);
		sem_post(&listed);
	}
	return unused;
}

static bool start(void)
{
	sigset_t all, before;
	pthread_t thread;

	sem_init(&asked, 0, 0);
	sem_init(&listed, 0, 0);
	sigfillset(&all);
	pthread_sigmask(SIG_BLOCK, &all, &before);
	bool started = pthread_create(&thread, NULL, list_when_asked, NULL) == 0;
	pthread_sigmask(SIG_SETMASK, &before, NULL);
	return started;
}

void shim_find_devices(void)
{
	pthread_mutex_lock(&turn);
	if (running || (running = start())) {
		sem_post(&asked);
		await(&listed);
	}
	pthread_mutex_unlock(&turn);
}
