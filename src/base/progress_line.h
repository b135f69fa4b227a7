/* A line of progress on standard error, if that is a terminal and the work takes a while. It is for
 * a front door to choose as its listener. */
#ifndef OW_BASE_PROGRESS_LINE_H
#define OW_BASE_PROGRESS_LINE_H

void show_progress_line(const char *work, int done, int total);
/* For work that has failed, and so never reported its end. */
void erase_progress_line(void);

#endif
