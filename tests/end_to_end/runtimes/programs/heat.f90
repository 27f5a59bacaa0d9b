module plate
contains
  subroutine relax(cells, rounds)
    real(8) :: cells(:)
    integer :: rounds, round, at
    do round = 1, rounds
      do at = 2, size(cells); cells(at) = sqrt(cells(at) + cells(at - 1)); end do  ! relaxes
    end do
  end subroutine
end module

subroutine solve(cells)
  use plate
  real(8) :: cells(1000)
  call relax(cells, 40000)
end subroutine

program heat
  real(8) :: cells(1000) = 1
  call solve(cells)
  print *, cells(1000)
end program
