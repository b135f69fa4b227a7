/* Reverse-mode differentiation, from stages to stages. What it leaves is fused and scheduled like
 * any other program. */
#ifndef OW_AUTODIFF_AUTODIFF_H
#define OW_AUTODIFF_AUTODIFF_H

#include "ir/stages.h"

/* Replaces each derivation among the stages from `first` on by the stages that compute it, and
 * fills the program's `saved`. `may_widen` is as for distribute_loops(). */
void expand_gradients(Program *program, int first, bool may_widen);

#endif
